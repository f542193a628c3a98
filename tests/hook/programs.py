"""The coding agents themselves, from npm. Each gets a scratch HOME, and talks only to the scripted model."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import termios
import time
from contextlib import closing, contextmanager, suppress

from tests.conftest import program
from tests.hook.models import PROMPT, SUBAGENT_PROMPT, Script, serving
from tests.mcp.node import npm_install
from tests.support.instance import CUSTOS


class Terminal:
    """A program on a terminal of its own."""

    def __init__(self, words, **options):
        self._screen, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (50, 200))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        self._process, self._shown = (
            subprocess.Popen(words, start_new_session=True, **streams, **options),
            b"",
        )
        os.close(terminal)

    def wait_for(self, words):
        """Wait until the screen has shown `words`. Spaces don't count, since programs draw them as moves."""
        give_up = time.monotonic() + 45
        while words.replace(" ", "").encode() not in (
            text := re.sub(rb"\x1b\[[\d;?]*\w|\s", b"", self._shown)
        ):
            assert time.monotonic() < give_up, text[-1500:].decode(errors="replace")
            assert self._process.poll() is None, text[-1500:].decode(errors="replace")
            self._read(1)

    def _read(self, seconds):
        with suppress(OSError):  # The program has ended.
            if select.select([self._screen], [], [], seconds)[0]:
                self._shown += os.read(self._screen, 65536)

    def type(self, keys):
        self._read(0)
        os.write(self._screen, keys.encode())

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        os.close(self._screen)


class Program:
    """One host in `folder`. `start` gives its command and variables for a headless run without prompts."""

    def __init__(self, folder):
        self.home, self.project = folder / "home", folder / "project"
        self.project.mkdir(exist_ok=True)
        (self.home / "tmp").mkdir(parents=True, exist_ok=True)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "TMPDIR": str(self.home / "tmp")}
        self.env.update(DO_NOT_TRACK="1", SHELL="/bin/bash", LANG="C.UTF-8")
        self.configure()

    def configure(self):
        """Write the settings that the user had before Custos came."""

    def write(self, path, text):
        (self.home / path).parent.mkdir(parents=True, exist_ok=True)
        (self.home / path).write_text(text)

    def install(self, setup, *options):
        """Run `custos install` for this host, as its user would."""
        given = {name: value for name, value in setup.env.items() if name.startswith("CUSTOS_")}
        words = [*CUSTOS, "install", self.name, "--yes", *setup.options, *options]
        subprocess.run(words, env=self.env | given, check=True, stdout=subprocess.DEVNULL)
        return self

    def packages(self):
        return npm_install(self.name, self.package)

    def run(self, steps, *options, prompt=PROMPT, subagent_steps=()):
        """Run the steps, of which a string is a shell line. Returns the script, with what the model heard."""
        script = Script([self.shell(step) if isinstance(step, str) else step for step in steps])
        script.subagent = Script(list(map(self.shell, subagent_steps)))
        with serving(script) as url:
            words, env = self.start(url, prompt, [*map(str, options)])
            self.done = subprocess.run(
                words,
                cwd=self.project,
                env={**self.env, **env, "PWD": str(self.project)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=200,
            )
        assert script.requests, self.done.stdout + self.done.stderr
        return script

    @contextmanager
    def on_a_terminal(self, steps, *options):
        """Run the steps as a person would start the host, and yield its terminal."""
        script = Script([self.shell(step) for step in steps])
        with serving(script) as url:
            words, env = self.start_attended(url, [*map(str, options)])
            env = {**self.env, **env, "TERM": "xterm-256color"}
            with closing(Terminal(words, cwd=self.project, env=env)) as terminal:
                yield terminal

    def files(self):
        return sorted(name for name in os.listdir(self.project) if not name.startswith("."))


class ClaudeCode(Program):
    name, package = "claude-code", "@anthropic-ai/claude-code@2.1.358"

    delegation = [("Agent", {"description": "Part", "prompt": SUBAGENT_PROMPT, "run_in_background": False})]

    def create(self, path):
        return "Write", {"file_path": path, "content": "hello"}

    def shell(self, line):
        return "Bash", {"command": line}

    def start(self, url, prompt, options):
        quiet = ("TELEMETRY", "AUTOUPDATER", "ERROR_REPORTING")
        env = {f"DISABLE_{name}": "1" for name in quiet} | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        env.update(ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="dummy")
        if "--permission-mode" not in options:
            options += ["--permission-mode", "default", "--allowedTools", "Bash,Read,Write,Skill,mcp__files"]
        claude = next(self.packages().glob("@anthropic-ai/claude-code-*/claude"))
        return [claude, "-p", prompt, *options, "--output-format", "json"], env

    def start_attended(self, url, options):
        (claude, *_), env = self.start(url, "", [])
        welcomed = {
            "hasCompletedOnboarding": True,
            "bypassPermissionsModeAccepted": True,
            "customApiKeyResponses": {"approved": ["dummy"]},
            "projects": {str(self.project): {"hasTrustDialogAccepted": True}},
        }
        self.write(".claude.json", json.dumps(welcomed))
        return [claude, *options, "Go"], env

    def session(self):
        return json.loads(self.done.stdout)["session_id"]


class Codex(Program):
    name, package = "codex", "@openai/codex@0.177.4"

    delegation = [
        (
            "collaboration.spawn_agent",
            {"task_name": "part", "message": SUBAGENT_PROMPT, "fork_turns": "none"},
        ),
        ("collaboration.wait_agent", {}),
    ]

    def session(self):
        return re.search(r"session id: (\S+)", self.done.stderr)[1]

    def create(self, path):
        return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+hello\n*** End Patch\n"

    def shell(self, line):
        return "exec_command", {"cmd": line, "login": False}

    def configure(self):
        quiet = "check_for_update_on_startup = false\n\n# No reports.\n[analytics]\nenabled = false\n"
        self.write(
            ".codex/config.toml", f"{quiet}[features]\nplugins = false\napps = false\nmulti_agent_v2 = true\n"
        )

    def start(self, url, prompt, options):
        codex = next(self.packages().glob("@openai/codex-*/vendor/*/bin/codex"))
        provider = f'model_providers.scripted={{name="scripted",base_url="{url}/v1",wire_api="responses"}}'
        model = ["-c", provider, "-c", "model_provider=scripted", "-m", "gpt-5.5"]
        return [
            codex,
            "exec",
            "--skip-git-repo-check",
            "-s",
            "danger-full-access",
            *model,
            *options,
            prompt,
        ], {}


class GeminiCli(Program):
    name, package = "gemini-cli", "@google/gemini-cli@0.72.0"

    delegation = [("invoke_agent", {"agent_name": "generalist", "prompt": SUBAGENT_PROMPT})]

    def create(self, path):
        return "write_file", {"file_path": os.path.basename(path), "content": "hello"}

    def shell(self, line):
        return "run_shell_command", {"command": line}

    def configure(self):
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "tools": {"useRipgrep": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
        }
        self.write(".gemini/settings.json", f"// No reports.\n{json.dumps(settings, indent=2)}\n")

    def start(self, url, prompt, options):
        gemini = self.packages() / "@google/gemini-cli/bundle/gemini.js"
        env = {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": url, "GEMINI_CLI_NO_RELAUNCH": "1"}
        return [program("node"), gemini, "--yolo", "-m", "gemini-2.5-pro", *options, "-p", prompt], env

    def start_attended(self, url, options):
        words, env = self.start(url, "Go", options)
        return [*words[:-2], "-i", "Go"], env


class CopilotCli(Program):
    name, package = "copilot-cli", "@github/copilot@1.0.102"

    delegation = [
        (
            "task",
            {
                "name": "part",
                "description": "Part",
                "prompt": SUBAGENT_PROMPT,
                "agent_type": "task",
                "mode": "sync",
            },
        )
    ]

    def create(self, path):
        return "create", {"path": path, "file_text": "hello"}

    def shell(self, line):
        return "bash", {"command": line, "description": "A step"}

    def start(self, url, prompt, options):
        copilot = next(self.packages().glob("@github/copilot-*/copilot"))
        env = {
            "COPILOT_OFFLINE": "true",
            "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
            "COPILOT_MODEL": "scripted",
        }
        return [copilot, "--no-auto-update", "--allow-all", *options, "-p", prompt], env

    def start_attended(self, url, options):
        words, env = self.start(url, "Go", options)
        self.write(".copilot/config.json", json.dumps({"trustedFolders": [str(self.project)]}))
        return [*words[:-2], "-i", "Go"], env


class OpenCode(Program):
    name, package = "opencode", "opencode-ai@1.19.5"

    delegation = [("task", {"description": "Part", "prompt": SUBAGENT_PROMPT, "subagent_type": "general"})]

    def create(self, path):
        return "write", {"filePath": path, "content": "hello"}

    def shell(self, line):
        return "bash", {"command": line, "description": "A step"}

    def start(self, url, prompt, options):
        opencode = sorted(self.packages().glob("opencode-*/bin/opencode"))[-1]
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": "dummy"},
            "models": {"model": {"tool_call": True}},
        }
        config = {"provider": {"scripted": provider}, "enabled_providers": ["scripted"], "share": "disabled"}
        quiet = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE")
        env = {f"OPENCODE_DISABLE_{name}": "true" for name in quiet}
        env.update(OPENCODE_CONFIG_CONTENT=json.dumps(config), npm_config_offline="true")
        return [opencode, "run", "-m", "scripted/model", *options, prompt], env


PROGRAMS = [ClaudeCode, Codex, GeminiCli, CopilotCli, OpenCode]
