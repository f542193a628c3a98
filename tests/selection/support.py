import subprocess
import sys


def calls(**confidences):
    return [{"id": name, "name": name, "confidence": confidence} for name, confidence in confidences.items()]


def names(result, part="selected"):
    return [entry["name"] for entry in result[part]]


def custos(*words):
    command = [sys.executable, "-m", "custos", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=False)
