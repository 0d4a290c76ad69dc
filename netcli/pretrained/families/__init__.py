"""The families of networks that can be imported. Importing a module registers its families."""

from netcli.pretrained.families import bert, resnet, vit, whisper  # noqa: F401
