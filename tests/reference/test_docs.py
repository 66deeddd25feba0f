"""The manual's blocks, with those that need PyTorch or take long: the tutorial above all."""

import os
import subprocess

from runner_support import ROOT


def test_the_docs_work_as_written():
    subprocess.run([ROOT / "dev", "test", "docs"], env={**os.environ, "KILN_SLOW": "1"}, check=True)
