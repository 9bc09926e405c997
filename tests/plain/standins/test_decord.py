"""The reader against decoding the whole file in order."""

import io
import os
import threading

import numpy as np
import pytest
import torch

from torchport.core.errors import NotPortableError
from torchport.standins.decord import bridge
from torchport.standins.decord.arrays import DECORDError
from torchport.standins.decord.reader import VideoReader

av = pytest.importorskip("av")
FRAMES = 40


def write(path, codec="libx264", options=None, first_pts=0):
    """A bar that moves, with a key frame every 8 and frames that are stored out of order."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, 25, {"g": "8", "bf": "2", **(options or {})}, width=48, height=32)
        for index in range(FRAMES):
            picture = np.full((32, 48, 3), (5 * index, 128, 60), np.uint8)
            picture[:8, index : index + 4] = 255
            frame = av.VideoFrame.from_ndarray(picture)
            frame.pts = first_pts + index
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return str(path)


def assert_frames(got, path, indices):
    """Each is nearer the wanted frame than any other, and equal to it but for the conversion of colours."""
    with av.open(path) as file:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]).astype(int)
    errors = np.abs(np.asarray(got)[:, None] - frames).mean((2, 3, 4))
    assert errors.argmin(1).tolist() == list(indices) and errors.min(1).max() < 1


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write(tmp_path_factory.mktemp("videos") / "bar.mp4")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain.mp4", {}),
        ("open_groups.mp4", {"options": {"x264-params": "open-gop=1"}}),
        ("trimmed.mp4", {"first_pts": -3}),
        ("plain.mkv", {}),
        ("late.ts", {"first_pts": 100}),
        ("reordered.avi", {}),
        ("older.avi", {"codec": "mpeg4"}),
        ("raw.h264", {}),
    ],
)
def test_any_order_gives_exactly_the_frames_asked_for(tmp_path, name, options):
    reader = VideoReader(path := write(tmp_path / name, **options))
    assert len(reader) == FRAMES + min(options.get("first_pts", 0), 0)
    order = np.random.default_rng(0).permutation(len(reader)).tolist()
    assert_frames([reader[index].asnumpy() for index in order], path, order)
    assert_frames(reader.get_batch([30, 2, 30, -1, 9]).asnumpy(), path, [30, 2, 30, len(reader) - 1, 9])


def test_a_seek_decodes_only_from_the_nearest_key_frame(video, monkeypatch):
    reader = VideoReader(video)
    monkeypatch.setattr(reader._decoder, "_open", None)  # which starts again from the first frame
    assert_frames([reader[index].asnumpy() for index in (35, 10, 0)], video, [35, 10, 0])


def test_reading_in_sequence(video):
    with open(video, "rb") as file:
        reader = VideoReader(io.BytesIO(file.read()))
    assert_frames([frame.asnumpy() for frame in reader], video, range(FRAMES))
    reader.seek(10)
    reader.skip_frames(3)
    assert_frames([reader.next().asnumpy(), *reader[37::2].asnumpy()], video, [13, 37, 39])
    with pytest.raises(StopIteration):
        reader.next()
    assert reader.get_avg_fps() == 25 and reader.get_key_indices()[0] == 0
    np.testing.assert_allclose(reader.get_frame_timestamp([0, 5]), [[0, 0.04], [0.2, 0.24]], atol=1e-6)
    assert VideoReader(video, width=20).get_batch(torch.tensor([1, 2])).shape == (2, 32, 20, 3)


def test_a_video_that_is_stored_turned_is_put_upright(video, tmp_path):
    with open(video, "rb") as file:
        data = bytearray(file.read())
    matrix = data.index(b"tkhd") + 44  # a phone's portrait video: turn it clockwise
    data[matrix : matrix + 20] = np.array([0, 2**16, 0, -(2**16), 0], ">i4").tobytes()
    assert_frames([np.rot90(VideoReader(io.BytesIO(data))[11].asnumpy())], video, [11])


def test_the_torch_bridge_belongs_to_a_thread(video):
    reader, elsewhere = VideoReader(video), []
    with bridge.use_torch():
        assert_frames(batch := reader.get_batch([3, 4]), video, [3, 4])
        thread = threading.Thread(target=lambda: elsewhere.append(reader[5].asnumpy()))
        thread.start()
        thread.join()
    assert batch.dtype == torch.uint8 and reader[0].dtype == "uint8"
    assert_frames(elsewhere, video, [5])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_reader_survives_a_fork(video, tmp_path):
    reader = VideoReader(video, num_threads=2)
    reader[3]
    if (child := os.fork()) == 0:
        try:
            np.save(tmp_path / "child.npy", reader.get_batch([4, 33]).asnumpy())
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert_frames([*np.load(tmp_path / "child.npy"), reader[4].asnumpy()], video, [4, 33, 4])


def test_bad_input(video, tmp_path):
    (tmp_path / "text.mp4").write_text("no video")
    for name in ("text.mp4", "absent.mp4"):
        with pytest.raises(RuntimeError, match=f"Error reading .*{name}"):
            VideoReader(tmp_path / name)
    with pytest.raises(IndexError, match=r"40 frames: \[40\]"):
        VideoReader(video).get_batch([0, FRAMES])
    with pytest.raises(NotPortableError, match="Leave out fault_tol"):
        VideoReader(video, fault_tol=5)
    with pytest.raises(NotPortableError, match="no bridge 'mxnet'"):
        bridge.set_bridge("mxnet")


def test_a_damaged_frame_is_an_error_and_not_its_neighbour(video):
    with av.open(video) as file, open(video, "rb") as raw:
        packet, data = [each for each in file.demux(video=0) if each.size][20], bytearray(raw.read())
        index = int(packet.pts * packet.time_base * 25)
    data[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    reader = VideoReader(io.BytesIO(data))
    with pytest.raises(DECORDError, match="Error reading"):
        reader[index]
    assert_frames([reader[2].asnumpy(), reader[38].asnumpy()], video, [2, 38])
