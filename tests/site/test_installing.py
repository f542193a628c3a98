"""The README, followed by a new user with a wheel, far from the checkout."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import instance as support
from tests.support.instance import Instance

ROOT = Path(__file__).parents[2]


def block(language, containing):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    return next(text for text in blocks if containing in text)


@pytest.mark.installs
def test_the_readme_works_from_a_wheel(tmp_path, monkeypatch):
    uv, venv = [sys.executable, "-m", "uv", "--quiet"], tmp_path / ".venv"
    subprocess.run([*uv, "build", "--out-dir", tmp_path / "dist", ROOT], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    subprocess.run([*uv, "pip", "install", "--python", venv, *tmp_path.glob("dist/*.whl")], check=True)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setattr(support, "CUSTOS", [venv / "bin" / "custos"])
    (tmp_path / "office.yaml").write_text(block("yaml", "id: office"))
    (tmp_path / "agent.py").write_text(block("python", "send_email"))
    script = f"set -e\n{block('sh', 'policy publish')}python agent.py\n{block('sh', 'custos export')}"

    with Instance(tmp_path, empty=True) as server:
        page = server.http.get(server.first_admin_link).text
        assets = re.findall(r'(?:href|src)="(/static/[^"]+)"', page)
        assert assets and all(server.http.get(asset).status_code == 200 for asset in assets)

        server.run("user", "add", "reviewer", "--role", "reviewer")
        token = server.run("user", "token", "reviewer").stdout.strip()
        env = server.env | {"CUSTOS_URL": server.url}
        with subprocess.Popen(
            ["sh", "-c", script], cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True
        ) as user:
            server.vote("approve", token=token, tool="send_email")
            assert "sent to team@example.com" in user.communicate(timeout=120)[0]
        assert user.returncode == 0


def test_every_link_in_the_manual_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            file = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M) if anchor and file.is_file() else []
            anchors = {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
            if not file.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
