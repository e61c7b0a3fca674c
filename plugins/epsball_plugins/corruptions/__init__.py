"""The 15 common corruptions (Hendrycks and Dietterich 2019)."""

PLUGINS = {
    "gaussian-noise": "noise:GaussianNoise",
    "shot-noise": "noise:ShotNoise",
    "impulse-noise": "noise:ImpulseNoise",
    "defocus-blur": "blur:DefocusBlur",
    "glass-blur": "blur:GlassBlur",
    "motion-blur": "blur:MotionBlur",
    "zoom-blur": "blur:ZoomBlur",
    "snow": "weather:Snow",
    "frost": "weather:Frost",
    "fog": "weather:Fog",
    "brightness": "weather:Brightness",
    "contrast": "digital:Contrast",
    "elastic-transform": "digital:ElasticTransform",
    "pixelate": "digital:Pixelate",
    "jpeg-compression": "jpeg:JpegCompression",
}
