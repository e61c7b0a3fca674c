"""The built-in input transformations."""

PLUGINS = {
    "jpeg": "jpeg:JPEG",
    "quantize": "quantize:Quantize",
    "resize-pad": "resize_pad:ResizePad",
    "total-variation": "total_variation:TotalVariation",
}
