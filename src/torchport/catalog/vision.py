"""Libraries for computer vision."""

from torchport.catalog.record import Package

PACKAGES = (
    # On mps its losses pad the targets to a power of two, because a Mac's memory grows with each new shape.
    Package(
        imports=("ultralytics",), pypi=("ultralytics",), tried=("8.4",), sees_real_device=("ultralytics.utils.loss",)
    ),
)
