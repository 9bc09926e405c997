"""Builds CUDA sources for the engine alone, without torch's headers, and launches their kernels on numpy arrays."""

import os
import shutil
import struct
import subprocess

import numpy
import pytest

from torchport.kernels.cuda_cpp import engine


class Builder:
    def __init__(self, folder):
        self.folder = folder
        self.compiler = os.environ.get("CXX") or shutil.which("clang++") or "c++"
        self.is_clang = "clang" in subprocess.check_output([self.compiler, "--version"], text=True)

    def compile(self, name, *arguments):
        command = [self.compiler, *engine.compile_flags(self.is_clang), "-shared", *arguments, "-o", f"{name}.so"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return self.folder / f"{name}.so"

    def add(self, name, source):
        (self.folder / name).write_text(f'#line 1 "{name}"\n{engine.rewrite(source, is_cuda=True)}')

    def build(self, name, source, *flags):
        self.add(name, source)
        return self.compile(name, *engine.CUDA_FLAGS, "-include", engine.PRELUDE, *flags, "-x", "c++", name)


@pytest.fixture(scope="session")
def builder(tmp_path_factory):
    return Builder(tmp_path_factory.mktemp("cuda-engine"))


@pytest.fixture(scope="session")
def runtime_library(builder):
    return builder.compile("runtime", "-O1", *engine.RUNTIME_SOURCES)


@pytest.fixture(scope="session")
def running(runtime_library):
    loaded = engine.Engine(runtime_library)
    loaded.set_threads(3)
    return loaded


@pytest.fixture(scope="session")
def launcher(builder, running):
    """Builds a source, and returns a function that launches its kernels on arrays and ints."""

    def build(file, source, names):
        library = builder.build(file, source + engine.exports(names))

        def launch(name, blocks, threads, *arguments, known=True):
            arrays = [each for each in arguments if isinstance(each, numpy.ndarray) and known]
            packed = [
                struct.pack("P", each.ctypes.data) if isinstance(each, numpy.ndarray) else struct.pack("i", each)
                for each in arguments
            ]
            for array in arrays:
                running.add_region(array.ctypes.data, array.nbytes)
            try:
                running.kernel(library, name).launch([blocks], [threads], packed)
            finally:
                for array in arrays:
                    running.remove_region(array.ctypes.data)
            return next(row for row in running.statistics() if (row.name, row.file) == (name, file))

        launch.library = library
        return launch

    return build
