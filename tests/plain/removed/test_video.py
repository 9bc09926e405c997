"""torchvision's video functions. Where the installed torchvision has its own, they are compared with ours."""

import sys
from fractions import Fraction

import pytest
import torch
from projects import project  # noqa: F401

from torchport.removed import video

pytest.importorskip("av")

LEVELS = torch.arange(20) * 12
WITHOUT_VIDEO = {
    "torchvision/__init__": "",
    "torchvision/io/__init__": "",
    "torchvision/io/video": "from pytorch.vision.fb.io.video import read_video",
}


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Two seconds of frames that grow brighter, and of a tone."""
    path = str(tmp_path_factory.mktemp("video") / "clip.mp4")
    tone = torch.sin(torch.arange(16000) * 0.3).expand(2, -1) / 2
    frames = LEVELS.view(-1, 1, 1, 1).expand(-1, 16, 32, 3)
    video.write_video(path, frames, 9.8, options={"g": "5"}, audio_array=tone, audio_fps=8000, audio_codec="aac")
    return path


def numbers(frames):
    return (frames.float().mean((1, 2, 3)) / 12).round().int().tolist()


def test_what_was_written_is_read_back(clip):
    frames, samples, rates = video.read_video(clip, pts_unit="sec")
    assert frames.shape == (20, 16, 32, 3) and frames.dtype == torch.uint8 and numbers(frames) == list(range(20))
    assert rates == {"video_fps": 10, "audio_fps": 8000}
    assert samples.shape[0] == 2 and 16000 <= samples.shape[1] < 18048  # the codec pads to whole blocks
    assert torch.fft.rfft(samples[:, 4000:6000]).abs().argmax(1).tolist() == [95, 95]  # 0.3 radians a sample
    assert video.read_video(clip, output_format="tchw")[0].shape == (20, 3, 16, 32)
    assert video.read_video_timestamps(clip, "sec") == ([Fraction(number, 10) for number in range(20)], 10)


@pytest.mark.parametrize(("start", "end", "first", "last"), [(0.5, 1, 5, 10), (0.75, 0.95, 7, 9), (1.5, None, 15, 19)])
def test_a_span_starts_with_the_frame_that_is_then_shown(clip, start, end, first, last):
    assert numbers(video.read_video(clip, start, end, "sec")[0]) == list(range(first, last + 1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("span", [(0, None, "sec"), (0.75, 1.25, "sec"), (1.9, 5, "sec"), (3000, 9000, "pts")])
def test_as_torchvisions_own(clip, span):
    io = pytest.importorskip("torchvision.io")
    if "read_video" not in vars(io):
        pytest.skip("this torchvision has no video functions")
    torch.testing.assert_close(video.read_video(clip, *span), io.read_video(clip, *span), atol=0, rtol=0)
    assert video.read_video_timestamps(clip, span[2]) == io.read_video_timestamps(clip, span[2])


def test_bad_input(clip, tmp_path, monkeypatch):
    with pytest.warns(RuntimeWarning, match="could not read all of .*absent.mp4"):
        assert video.read_video(str(tmp_path / "absent.mp4"))[0].shape == (0, 1, 1, 3)
    with pytest.raises(ValueError, match="is before start_pts"):
        video.read_video(clip, 2, 1)
    with pytest.raises(ValueError, match="Pass 'THWC' or 'TCHW'"):
        video.read_video(clip, output_format="CTHW")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImportError, match="torchport install av"):
        video.read_video(clip)


@pytest.fixture
def mock_torchvision(project, monkeypatch):  # noqa: F811
    for name in [name for name in sys.modules if name.partition(".")[0] == "torchvision"]:
        monkeypatch.delitem(sys.modules, name)
    yield project
    sys.modules.pop("torchvision.io.video", None)


def test_the_names_are_back_for_code_that_needs_them(mock_torchvision, rows):
    mock_torchvision.write(WITHOUT_VIDEO, installed=True)
    sample = mock_torchvision.run("""
        import torchvision.io.video
        from torchvision.io import write_video
        from torchvision.io.video import _check_av_available
        read = torchvision.io.video.read_video
        is_seen = hasattr(torchvision.io, "read_video")
    """)
    assert (sample.write_video, sample.read, sample.is_seen) == (video.write_video, video.read_video, False)
    assert "removed torchvision.io.write_video" in rows()


def test_a_torchvision_that_has_them_is_left_alone(mock_torchvision):
    own = {"torchvision/io/__init__": "from .video import read_video", "torchvision/io/video": "read_video = 'own'"}
    mock_torchvision.write({**WITHOUT_VIDEO, **own}, installed=True)
    assert mock_torchvision.run("from torchvision.io.video import read_video").read_video == "own"
