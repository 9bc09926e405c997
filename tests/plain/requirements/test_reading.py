"""Requirements as people write them."""

import pytest
from plain.requirements.packages import write

from torchport.core.errors import UsageError
from torchport.requirements.reading.arguments import read_request


def read(tmp_path, data, name="requirements.txt"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_request([name], [])


def lines(request):
    return [wanted.line() for wanted in request.wanted]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Flash_Attn == 2.6.3   # a comment", "flash-attn==2.6.3"),
        ("safetensors \\\n    >=0.4", "safetensors>=0.4"),
        ("imageio[FFmpeg, pyav] (>=2,<3)", "imageio[ffmpeg,pyav]>=2,<3"),
        ("torch>=1.7.*", "torch>=1.7"),
        ("flash-attn --no-build-isolation", "flash-attn"),
        ("clip @ git+https://host.invalid/CLIP.git@main", "clip @ git+https://host.invalid/CLIP.git@main"),
        ("clip@git+https://host.invalid/CLIP.git", "clip @ git+https://host.invalid/CLIP.git"),
        ("git+ssh://git@host.invalid/a/b.git", "git+ssh://git@host.invalid/a/b.git"),
        ("-e git+https://host.invalid/b.git#egg=My_B", "my-b @ git+https://host.invalid/b.git#egg=My_B"),
        ("https://host.invalid/a-1%2Bcu1-py3-none-any.whl", "a @ https://host.invalid/a-1%2Bcu1-py3-none-any.whl"),
    ],
)
def test_a_line(tmp_path, text, expected):
    assert lines(read(tmp_path, text)) == [expected]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, end):
    request = read(tmp_path, end.join(["tqdm", "# café", "", "einops \\", " >=0.7"]).encode(encoding))
    assert [(each.line(), each.origin) for each in request.wanted] == [
        ("tqdm", "requirements.txt:1"),
        ("einops>=0.7", "requirements.txt:4"),
    ]


def test_an_empty_file_is_mentioned(tmp_path):
    assert "names no Python package" in str(read(tmp_path, "").decisions[0])


def test_includes_are_relative_to_their_file(tmp_path):
    write(tmp_path, {"more/a.txt": "-rb.txt\n--constraint=../pins.txt", "more/b.txt": "tqdm", "pins.txt": "einops<1"})
    request = read(tmp_path, "-r more\\a.txt")
    assert [(each.line(), each.is_constraint) for each in request.wanted] == [("tqdm", False), ("einops<1", True)]


def test_options_hashes_markers_and_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    request = read(
        tmp_path,
        "-i https://${TOKEN}@host.invalid/simple\n--pre\n"
        "a==1 ; os_name == 'nt' \\\n  --hash=sha256:aa \\\n  --hash sha256:bb\n  # via b\n"
        "https://host.invalid/b.zip ; os_name == 'posix'",
    )
    assert [option for option, _ in request.options] == [
        ("--index-url", "https://secret@host.invalid/simple"),
        ("--pre", ""),
    ]
    assert request.wanted[0].hashes == ("sha256:aa", "sha256:bb")
    assert [str(each.marker) for each in request.wanted] == ['os_name == "nt"', 'os_name == "posix"']


def test_dot_is_the_files_own_project_when_the_working_folder_is_none(tmp_path):
    write(tmp_path, {"my repo/setup.py": "", "my repo/requirements.txt": "-e .[train]"})
    (wanted,) = read_request(["my repo/requirements.txt"], []).wanted
    assert wanted.line() == f"-e {tmp_path.as_uri()}/my%20repo[train]" and wanted.is_project


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tqdm\ntorch=1.13", r"requirements.txt:2: .* conda's spelling"),
        ("pip install torch", "requirements.txt:1: 'pip install torch' is not a requirement"),
        ("--frobnicate", "requirements.txt:1: could not read '--frobnicate'"),
        ("-r absent.txt", "requirements.txt:1: could not read absent.txt"),
        ("-r requirements.txt", "includes itself"),
        ("-r https://host.invalid/r.txt", "Download the file"),
        ("-i https://${NEVER_SET}@host.invalid", "NEVER_SET is not set"),
        ("a; sys_platform = 1", "is not a requirement"),
    ],
)
def test_a_bad_line_is_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("pytorch::pytorch=1.13.1=py3.9_cuda11.7_cudnn8.5.0_0", "torch==1.13.1.*"),
        ("numpy==1.23.5=py39h14f4228_0", "numpy==1.23.5"),
        ("numpy 1.20 py39_0", "numpy==1.20.*"),
        ("numpy >= 1.20, <2", "numpy>=1.20,<2"),
        ("numpy[version='>=1.20,<2']", "numpy>=1.20,<2"),
        ("scipy=1.10.*", "scipy==1.10.*"),
        ("opencv", "opencv-python"),
        ("librosa", "librosa"),
        ("ffmpeg=1.4=pypi_0", "ffmpeg==1.4.*"),
        ("ffmpeg", None),
        ("_libgcc_mutex=0.1=main", None),
        ("unheard-of=9e=h5eee18b_1", None),
        ("python=3.10", None),
        ("nvidia/label/cuda-11.8.0::cuda-toolkit", None),
    ],
)
def test_a_conda_package(tmp_path, entry, expected):
    request = read(tmp_path, f"dependencies:\n  - {entry}\n", "environment.yml")
    assert lines(request) == [expected] * bool(expected)
    assert expected or "left out" in str(request.decisions[0])


def test_the_pip_section_of_a_conda_file(tmp_path):
    write(
        tmp_path,
        {"repo/more.txt": "einops", "repo/env.yaml": "dependencies:\n- pip\n- pip:\n  - tqdm\n  - -r more.txt"},
    )
    request = read_request(["repo/env.yaml"], [])
    assert [(each.line(), each.origin) for each in request.wanted] == [
        ("tqdm", "repo/env.yaml:4"),
        ("einops", "repo/more.txt:1"),
    ]


def test_conda_names_that_nothing_confirms_are_listed(tmp_path):
    request = read(tmp_path, "dependencies: [glm, torchvision, tqdm=4.66, scipy]", "environment.yml")
    assert [decision.subject for decision in request.decisions] == ["glm, scipy"]


def test_the_export_of_conda_list(tmp_path):
    text = "# $ conda create --name <env> --file <this file>\nzlib=1.2=h5e_0\ntqdm=4.66.1=pypi_0\n"
    assert lines(read(tmp_path, text)) == ["tqdm==4.66.1.*"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: [", "not valid YAML"),
        ("name: x", "no list of `dependencies`"),
        ("dependencies:\n- a: b", "yml:2: expected"),
    ],
)
def test_a_bad_conda_file_is_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text, "environment.yml")


def test_a_folder_that_is_no_package_gives_its_requirements(tmp_path):
    write(tmp_path, {"repo/pyproject.toml": "[tool.black]", "repo/requirements.txt": "tqdm"})
    assert lines(read_request([], ["repo"])) == ["tqdm"]


@pytest.mark.parametrize(
    ("files", "targets", "message"),
    [
        ([], ["a.txt"], "Pass it with -r"),
        (["setup.py"], [], "Pass the project's folder"),
        ([], ["./docs"], "has none of"),
    ],
)
def test_an_argument_of_the_wrong_kind(tmp_path, files, targets, message):
    write(tmp_path, {"a.txt": "", "setup.py": "", "docs/index.md": ""})
    with pytest.raises(UsageError, match=message):
        read_request(files, targets)


def test_an_older_environment_includes_a_file_by_url(plan, packages, tmp_path):
    packages.wheel("llvmlite", "0.44.0")
    (tmp_path / "more.txt").write_text("sympy")
    done = plan("dependencies:\n- llvmlite\n- pip:\n  - -r file:more.txt", file="environment.yml")
    assert done.lines[:2] == ["llvmlite", "sympy"]
