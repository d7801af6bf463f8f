"""Builds the compiled core. Where that fails, the package installs without it."""

from glob import glob

import numpy as np
from setuptools import Extension, setup

core = Extension(
    "collatekit._native._core",
    sources=sorted(glob("collatekit/_native/*.c")),
    depends=sorted(glob("collatekit/_native/*.h")),
    include_dirs=[np.get_include()],
    extra_compile_args=["-O3", "-fvisibility=hidden", "-fno-strict-aliasing", "-ffp-contract=off"],
    optional=True,
)
setup(ext_modules=[core])
