"""The attacks of other libraries."""

PLUGINS = {
    "torchattacks": "torchattacks:Torchattacks [torchattacks]",
    "foolbox": "foolbox:Foolbox [foolbox]",
    "adv-lib": "adv_lib:AdversarialLibrary [adv-lib]",
    "art": "art:Toolbox [art]",
}
