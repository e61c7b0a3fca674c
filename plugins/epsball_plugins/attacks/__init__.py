"""The built-in attacks."""

PLUGINS = {
    "fgsm": "pgd:FGSM",
    "bim": "pgd:BIM",
    "pgd": "pgd:PGD",
    "apgd-ce": "apgd:APGDCrossEntropy",
    "apgd-dlr": "apgd:APGDRatio",
    "apgd-t": "apgd:APGDTargeted",
    "fab": "fab:FAB",
    "fab-t": "fab:FABTargeted",
    "square": "square:Square",
}
