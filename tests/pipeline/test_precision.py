"""A host program's float32 precision settings neither affect merc nor are changed by it."""

import json

from tests.support.commands import run_process
from tests.support.extraction import write_manifest
from tests.support.media import write_talking_clip

# torch cannot return to its initial state, so the host program runs in a subprocess.
HOST_PROGRAM = """
import json, sys
import torch
import merc

manifest, text_model, output_directory = sys.argv[1:]
backends = torch.backends
nodes = [backends, backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul]
nodes += [backends.mkldnn, backends.mkldnn.conv, backends.mkldnn.rnn, backends.mkldnn.matmul]

def read_settings():
    # Varying the root shows which settings inherit and which are explicit.
    root = backends.fp32_precision
    values = [backends.cudnn.benchmark, backends.cudnn.deterministic]
    for precision in ("none", "ieee", "tf32", root):
        backends.fp32_precision = precision
        values += [node.fp32_precision for node in nodes]
    return values

def record_precision(module, inputs):
    if isinstance(module, (torch.nn.Linear, torch.nn.Conv2d)):
        used_precisions.update(node.fp32_precision for node in nodes)

backends.fp32_precision = "tf32"
backends.cudnn.rnn.fp32_precision = "ieee"
backends.mkldnn.matmul.fp32_precision = "bf16"
backends.cudnn.benchmark = True
before = read_settings()
used_precisions = set()
torch.nn.modules.module.register_module_forward_pre_hook(record_precision)
settings = {"cache_dir": f"{output_directory}/cache", "face.detector": "cascade"}
training = {"text.model": text_model, "text.finetune": True, "finetune.epochs": 1}
training |= {"train.seeds": 1, "train.epochs": 1, "data.modalities": ["text", "face"]}
features = merc.extract(manifest, f"{output_directory}/features", settings=settings | training)
merc.train(features, f"{output_directory}/runs", models="mlp", settings=settings | training)
merc.load(f"{output_directory}/runs", settings).predict(["Hello"])
print(json.dumps([before, read_settings(), sorted(used_precisions)]))
"""


def test_host_precision_is_overridden_and_restored(tiny_roberta, tmp_path):
    rows = [
        {"dialogue": split, "text": f"{label} {split}", "label": label, "split": split}
        for split in ("train", "dev")
        for label in "xy"
    ]
    rows[0]["media"] = write_talking_clip(tmp_path / "clip.mp4")
    manifest = write_manifest(tmp_path / "manifest.csv", rows)
    output = run_process("python", "-c", HOST_PROGRAM, manifest, tiny_roberta, tmp_path)
    before, after, used_precisions = json.loads(output.splitlines()[-1])
    assert after == before
    assert used_precisions == ["ieee"]
