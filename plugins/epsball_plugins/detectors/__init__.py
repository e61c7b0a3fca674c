"""The built-in detectors."""

PLUGINS = {
    "kde": "kde:KernelDensity",
    "lid": "lid:IntrinsicDimension",
    "mahalanobis": "mahalanobis:Mahalanobis",
    "detector-network": "network:DetectorNetwork",
}
