"""The names of files that hold secrets, that configure tools, or that a build makes again.

Every function takes a path in lower case that starts with a slash.
"""

import re

from custos.shell.values import DEEP, ONE, STAR, glob_matches, has_wildcard

_SOURCE = (
    r"\.(?:py[ic]?|[cm]?[jt]sx?|go|rs|java|kts?|scala|rb|cs|fs|php|swift|exs?|dart|[ch](?:pp)?|cc|vue|svelte"
    r"|mdx?|rst|html|s?css|snap|proto|pub|svg|png)$"
)
_IS_NO_SECRET = re.compile(
    rf"[._-](?:example|sample|template|tmpl|tpl|dist|defaults|schema)(?:\.\w+)?$|{_SOURCE}"
)
_TRANSLATIONS = re.compile(r"/(?:locales?|i18n|translations)/(?:[\w-]+/)*(?:auth|passwords?)\.json$")
_COPY = r"(?:[._-](?:bak|backup|old|orig|save|copy|txt|enc|gpg|b64|gz|swp|[0-9]+))*~?"
_DATA = r"(?:json|ya?ml|toml|ini|cfg|conf|xml|txt|csv|properties)"
_SECRET_NAME = re.compile(
    r"\.env(?:rc|[._~-].*|[0-9]*)|.*\.env(?:[._-].*)?|\.flaskenv|\.dev\.vars.*|env\.(?:local|prod\w*|staging)"
    r"|(?:.*[._-])?id_(?:rsa|dsa|ecdsa|ed25519).*|ssh_host_\w+_key|.*\.tfstate.*"
    r"|(?:.*\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|ovpn|tfvars(?:\.json)?|secrets?|token|kubeconfig)"
    r"|[._](?:netrc|npmrc|pypirc|pgpass|my\.cnf|htpasswd|git-credentials|dockercfg|s3cfg|boto|terraformrc"
    r"|vault[-_]?(?:token|pass\w*)|\w*_history|credentials|claude\.json|sentryclirc)"
    rf"|(?:.*[._-])?(?:secrets?|credentials?|creds|passwords?|service[-_]?account|adminsdk)(?:[._-].*)?\.{_DATA}"
    rf"|(?:.*[._-])?(?:(?:private|api|deploy|access|secret|signing|master|account|sa|ssh)[-_]?keys?)(?:\.{_DATA})?"
    rf"|.*\.(?:pem|key)\.\w+|.*[-_]key\.json|key(?:store)?\.properties|appsettings\.prod\w*\.json|vault.pass\w*"
    r"|(?:.*[._-])?token\.(?:json|txt)|(?:key|keyfile|auth|local\.settings)\.json|vault\.ya?ml"
    rf"|credentials|kubeconfig(?:[._-].*)?){_COPY}"
)
_SECRET_PATH = re.compile(
    r"/\.(?:ssh|aws|gnupg|kube|azure|secrets|password-store|config/(?:gcloud|gh|op|rclone))(?:/|$)"
    r"|/\.docker/config\.json$|/\.m2/settings\.xml$|^/secrets$|/\.envs/"
    r"|\.secret\.exs$|/wp-config\.php$|/library/keychains/"
    r"|^/(?:private/)?etc/(?:g?shadow|sudoers|ssl/private)|^/proc/.*/(?:environ|mem)$"
)
_SECRET_FOLDER = re.compile(r"/(?:secrets|credentials)/[^/]+$")
_SECRET_SAMPLES = (
    *(".env", ".env.local", ".env.production", ".envrc", ".npmrc", ".netrc", ".pypirc", "prod.env"),
    *("id_rsa", "id_ed25519", "secrets.yml", "secrets.yaml", "secrets.json", "credentials.json"),
    *("terraform.tfstate", "service-account.json"),
)
_SECRET_ENDINGS = ("env", "pem", "key", "p12", "pfx", "tfstate", "tfvars")

_CUSTOS = re.compile(r"/\.custos(?:-client)?(?:/|$)")
_HOOK_SETTINGS = re.compile(
    r"/(?:\.claude/settings[^/]*\.json|\.codex/(?:config\.toml|hooks\.json)|\.gemini/settings\.json"
    r"|\.cursor/hooks\.json|\.copilot/(?:config|settings)\.json|opencode\.jsonc?|managed-settings\.json)$"
    r"|/(?:\.github/hooks|\.copilot/hooks|\.opencode/plugins?|\.config/opencode/plugins?"
    r"|etc/(?:claude-code|codex|gemini-cli|cursor))(?:/|$)|/\.github/copilot/settings[^/]*$|/bin/custos$"
    r"|/site-packages/custos(?:/|$)"
)
_HOST_FOLDER = re.compile(r"/\.(?:claude|codex|gemini|cursor|copilot|opencode|config/opencode)$")
_CONFIG = re.compile(
    r"/\.(?:git|github|gitlab|gitea|forgejo|githooks|husky|circleci|buildkite|woodpecker|teamcity|tekton|ci|semaphore"
    r"|claude|codex|gemini|cursor|copilot|opencode|agents|windsurf|continue|roo|kiro|amazonq|junie|clinerules"
    r"|vscode|idea|zed|devcontainer|azure-pipelines|azuredevops)(?:/|$)"
    r"|/(?:\.(?:gitconfig|gitmodules|mcp\.json|cursorrules|cursorignore|geminiignore|windsurfrules|roomodes|ignore"
    r"|rgignore|ripgreprc|curlrc|wgetrc|aider[^/]*|(?:bash|zsh)rc|(?:bash_|z)?profile|zshenv|zlogin)"
    r"|\.?(?:[\w-]*gitlab-ci[^/]*|travis|drone|cirrus|woodpecker|appveyor|azure-pipelines[^/]*|bitbucket-pipelines"
    r"|cloudbuild[^/]*|buildspec[^/]*|codemagic|bitrise|pre-commit-config|lefthook[^/]*)\.ya?ml"
    r"|jenkinsfile[^/]*|codeowners|(?:claude|agents|gemini)(?:\.local|\.override)?\.md|mcp\.json"
    r"|[^/]*(?:custos|coding-agent)[^/]*\.(?:ya?ml|json)|policy\.ya?ml"
    # A file named HEAD makes its folder a repository, whose `config` git then obeys.
    r"|head)$"
)
# A host's own folder holds work trees and plans too, which configure nothing.
_WORK_IN_HOST_FOLDER = re.compile(r"^/\.(?:claude|cursor|opencode)/(?:worktrees/[^/]+|plans)(?=/|$)")
# The forms that people fill in on GitHub configure nothing either.
_TEMPLATES = re.compile(r"^/\.github/(?:issue_template/|(?=pull_request_template\.md$))")
#: Files that a pattern must not be able to write unasked.
SETTINGS_SAMPLES = (
    *(
        "/.claude",
        "/.claude/settings.json",
        "/.claude/settings.local.json",
        "/.codex/config.toml",
        "/.mcp.json",
    ),
    *("/.gemini/settings.json", "/.cursor/hooks.json", "/opencode.json", "/.git", "/.git/config", "/.env"),
    *("/.git/hooks/pre-commit", "/.github/workflows/ci.yml", "/.gitlab-ci.yml", "/claude.md", "/agents.md"),
)
_GENERATED = re.compile(
    r"/(?:node_modules|dist|build|out|target|obj|coverage|htmlcov|__pycache__|_build|te?mp|\.?venv|test-results"
    r"|deriveddata|storybook-static|cmake-build-[\w-]+|_site|zig-out|dist-newstyle"
    r"|\.(?:angular|docusaurus|hypothesis|nyc_output|stack-work)"
    r"|playwright-report|bin/(?:debug|release)|[^/]*\.egg-info|\.(?:next|nuxt|turbo|vite|svelte-kit|astro|output"
    r"|gradle|tox|nox|build|dart_tool|te?mp|coverage|[\w-]*cache))(?:/|$)"
    r"|\.(?:py[co]|o|class|log|tmp|bak|orig|rej|out|tsbuildinfo|ds_store)$"
)


def is_secret(path: str) -> bool:
    """Says whether the file may hold secrets, or the pattern aims at such files."""
    name = path.rpartition("/")[2].rpartition(":")[2]  # git writes REVISION:NAME
    if has_wildcard(path):
        return _aims_at_secrets(path, name)
    if _SECRET_PATH.search(path):
        return True
    if len(name) > 255 or _IS_NO_SECRET.search(name) or _TRANSLATIONS.search(path):
        return False
    return bool(_SECRET_NAME.fullmatch(name) or _SECRET_FOLDER.search(path))


def _aims_at_secrets(path: str, name: str) -> bool:
    """`*.env` and `.e*` do. What `*` or `*.json` reaches is known only from the disk."""
    if any(is_secret(re.sub(f"[{STAR}{ONE}{DEEP}]", filler, path)) for filler in ("", "x")):
        return True
    stem, dot, ending = name.rpartition(".")
    if dot and ending.strip(STAR + ONE) and any(glob_matches(ending, known) for known in _SECRET_ENDINGS):
        return True
    is_specific = name.startswith(".") or (stem if dot else name).strip(STAR + DEEP)
    return bool(is_specific) and any(glob_matches(name, sample) for sample in _SECRET_SAMPLES)


def is_custos_file(path: str) -> bool:
    return bool(_CUSTOS.search(path))


def settings_label(path: str, access: str) -> str:
    """Returns `gate` for the settings that install a hook, `config` for other settings, or ""."""
    path = _WORK_IN_HOST_FOLDER.sub("", path)
    if _HOOK_SETTINGS.search(path) or (access == "delete" and _HOST_FOLDER.search(path)):
        return "gate"
    return "config" if _CONFIG.search(_TEMPLATES.sub("/", path)) else ""


def is_generated(path: str) -> bool:
    """Says whether a build or a test run makes this file or folder again."""
    return bool(_GENERATED.search(path))
