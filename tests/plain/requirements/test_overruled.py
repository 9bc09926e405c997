"""Several requirements for a package of which the installer gets only one."""


def test_a_url_gets_the_extras_of_the_name(plan, packages):
    wheel = packages.wheel("tool", "1.0", "sympy; extra == 'exact'")
    done = plan(f"tool[exact]\ntool @ {wheel.as_uri()}")
    assert done.lines[0] == f"{wheel}[exact]" and "not met" not in done.said


def test_a_pin_that_a_url_overrules(plan, packages):
    said = plan(f"tool==3\ntool @ {packages.wheel('tool', '1.0').as_uri()}").said
    assert "note on tool==3 (requirements.txt:1): it is not met" in said


def test_a_contradiction_about_a_package_that_is_installed_alone(plan, packages):
    packages.wheel("inner", "1.0", "triton")
    packages.wheel("inner", "2.0", "triton")
    packages.wheel("outer", "1.0", "inner>=2")
    assert "note on inner>=2 (required by outer 1.0): it is not met" in plan("inner==1.0\nouter").said
    assert "not met" not in plan("inner\nouter").said


def test_pytorchs_index_does_not_admit_a_look_alike_on_a_machine_with_cuda(plan, monkeypatch):
    monkeypatch.setattr("torchport.requirements.command.has_nvidia_gpu", lambda: True)
    assert "apex" not in plan("--pre\n--extra-index-url file:///absent/whl/cu118\napex", platform=()).lines
    assert "apex" in plan("--find-links file:///absent/own\napex", platform=()).lines
