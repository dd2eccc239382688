"""The app's registration with Django."""

from django.apps import AppConfig


class SchedsupConfig(AppConfig):
    name = "schedsup.django"
    label = "schedsup"
