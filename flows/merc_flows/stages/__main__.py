"""`python -m merc_flows.stages STAGE`. In a checkout of merc, it runs that checkout's code."""

import os
import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    # A DVC experiment is a copy of the checkout, and an editable install points to the original.
    local_script = Path("flows/merc_flows/stages/__main__.py")
    if local_script.exists() and not local_script.samefile(__file__):
        search_paths = [str(Path("pipeline").absolute()), str(Path("flows").absolute())]
        if os.environ.get("PYTHONPATH"):
            search_paths.append(os.environ["PYTHONPATH"])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(search_paths)}
        sys.exit(subprocess.call([sys.executable, local_script, *sys.argv[1:]], env=environment))
    from merc_flows.command import configure_command_process
    from merc_flows.stages.run import run_stage

    with configure_command_process():
        run_stage(sys.argv[1])
