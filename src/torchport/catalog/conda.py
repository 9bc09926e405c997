"""How conda's names of packages relate to PyPI's."""

# conda's name -> the name under which the same project is on PyPI, where they differ.
PYPI_NAMES = {
    "brotli-python": "brotli",
    "docker-py": "docker",
    "faiss": "faiss-cpu",
    "matplotlib-base": "matplotlib",
    "msgpack-python": "msgpack",
    "opencv": "opencv-python",
    "py-opencv": "opencv-python",
    "py-xgboost": "xgboost",
    "py-xgboost-gpu": "xgboost",
    "pyg": "torch-geometric",
    "pyqt": "pyqt5",
    "pytables": "tables",
    "python-blosc": "blosc",
    "python-build": "build",
    "python-duckdb": "duckdb",
    "python-fastjsonschema": "fastjsonschema",
    "python-flatbuffers": "flatbuffers",
    "python-graphviz": "graphviz",
    "python-kaleido": "kaleido",
    "python-lmdb": "lmdb",
    "python-tzdata": "tzdata",
    "python-xxhash": "xxhash",
    "pysoundfile": "soundfile",
    "pytorch": "torch",
    "pytorch-cluster": "torch-cluster",
    "pytorch-cpu": "torch",
    "pytorch-geometric": "torch-geometric",
    "pytorch-gpu": "torch",
    "pytorch-scatter": "torch-scatter",
    "pytorch-sparse": "torch-sparse",
    "pytorch-spline-conv": "torch-spline-conv",
    "redis-py": "redis",
    "seaborn-base": "seaborn",
    "torchtriton": "triton",
}

# Patterns (fnmatch, with - for _) for programs and native libraries. The same name on PyPI is something else.
NOT_PYTHON = """
    -* *-linux-64 *-linux-aarch64 *-osx-64 *-osx-arm64 *-compiler *-devel *-mutex
    aom binutils* blas boost* bzip2 c-ares ca-certificates cairo ccache cgal clang* colmap compilers conda* cpuonly cub
    cuda cuda-* cudatoolkit* cudnn curl cusparselt dbus eigen espeak* expat ffmpeg fontconfig freeglut freetype gcc
    gettext gfortran giflib git git-lfs glew glib gmp gnutls graphviz gst-* gstreamer gxx hdf5 htop icu imagemagick
    intel-openmp jpeg krb5 lame lcms2 lerc lib* llvm* lz4-c magma* make mamba mesa* mkl* mpc mpfr mpi mpich nccl ncurses
    nettle nodejs nomkl numpy-base nvcc* nvidiacub openblas openh264 openjdk openjpeg openmpi openssl pandoc pcre*
    pkg-config portaudio protobuf-c python-abi pytorch-cuda qt qt-* readline rust sox sqlite tbb tk tmux tzdata unzip
    vim wget x264 x265 xorg-* xz yaml zeromq zlib* zstd
""".split()  # noqa: SIM905
# Python packages that one of those patterns also matches.
PYTHON_ALL_THE_SAME = ("cuda-python", "libcst", "librosa", "llvmlite")
