from opblame.worker.machine import fingerprint

# Written after the files of a Jetson TX2, not copied from one.
FILES = {
    "proc/cpuinfo": "model name\t: ARMv8 Processor rev 3 (v8l)\nFeatures\t: fp asimd aes\nCPU part\t: 0xd07\n",
    "proc/device-tree/model": "quill\0",
    "etc/os-release": 'NAME="Ubuntu"\nPRETTY_NAME="Ubuntu 16.04.5 LTS"\n',
    "etc/nv_tegra_release": "# R28 (release), REVISION: 2.1, GCID: 1, BOARD: t186ref, EABI: aarch64\n",
    "usr/local/cuda/version.txt": "CUDA Version 9.0.252\n",
    "usr/include/cudnn.h": "#define CUDNN_MAJOR 7\n#define CUDNN_MINOR 1\n#define CUDNN_PATCHLEVEL 5\n",
}


def test_a_jetson_is_recognised_from_its_files(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    expected = {"cpu": "Cortex-A57", "cpu_features": "asimd", "board": "quill", "os": "Ubuntu 16.04.5 LTS"}
    expected |= {"l4t": "28.2.1", "cuda": "9.0", "cudnn": "7.1.5"}
    assert fingerprint(False, str(tmp_path)).items() >= expected.items()


def test_what_cannot_be_found_is_left_out(tmp_path):
    assert not fingerprint(False, str(tmp_path)).keys() & {"l4t", "cuda", "cudnn", "gpu", "board"}
