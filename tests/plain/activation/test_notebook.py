from jupyter_client.manager import start_new_kernel


def test_extension_in_a_real_kernel(tmp_path, clean_environment):
    manager, client = start_new_kernel(env={**clean_environment, "TORCHPORT_DEVICE": "cpu"}, cwd=str(tmp_path))

    def run(cell):
        printed = []
        reply = client.execute_interactive(cell, timeout=300, output_hook=lambda out: printed.append(out["content"]))
        assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(each.get("text", "") for each in printed)

    try:
        run("import torch\nbefore = torch.zeros")
        assert "running on cpu" in run("%load_ext torchport")
        assert run("print(torch.ones(2).cuda().device, torch.cuda.is_available())") == "cuda:0 True\n"
        assert "device cuda -> cpu" in run("%unload_ext torchport")
        assert run("print(torch.zeros is before)") == "True\n"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
