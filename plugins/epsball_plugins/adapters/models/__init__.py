"""The models of other libraries."""

PLUGINS = {
    "timm": "zoos:Timm [timm]",
    "torchvision": "zoos:Torchvision",
    "robustbench": "zoos:RobustBench [robustbench]",
}
