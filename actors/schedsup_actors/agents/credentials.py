"""Where credentials are kept: the files and variables to hide from an agent's tools."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

_IN_HOME = """
    .ssh .gnupg .netrc _netrc .git-credentials .password-store .pgpass .my.cnf .mylogin.cnf
    .aws .azure .oci .boto .s3cfg .kube .docker/config.json .vault-token .databrickscfg
    .terraformrc .terraform.d/credentials.tfrc.json .pulumi/credentials.json .fly/config.yml
    .npmrc .pypirc .gem/credentials .cargo/credentials .cargo/credentials.toml .m2/settings.xml
    .cache/huggingface/token .cache/huggingface/stored_tokens .local/share/keyrings
    .bash_history .zsh_history .claude.json .gemini/oauth_creds.json .mozilla Library/Keychains
""".split()  # noqa: SIM905
_IN_CONFIG_HOME = """
    gcloud gh glab-cli hub git/credentials github-copilot doctl hcloud op rclone sops
    containers/auth.json google-chrome chromium
""".split()  # noqa: SIM905
# Each CLI's folder: the variable that moves it, its usual place, and its logins and conversations.
_OF_THE_CLIS = (
    ("CLAUDE_CONFIG_DIR", ".claude", ".credentials.json .claude.json settings.json history.jsonl"),
    ("CODEX_HOME", ".codex", "auth.json .credentials.json config.toml history.jsonl sessions"),
    ("PI_CODING_AGENT_DIR", ".pi/agent", "auth.json models.json mcp.json sessions schedsup"),
    ("PI_CODING_AGENT_DIR", ".pi/agent", "mcp-auth.json"),
)
_NAMED_BY = """
    AWS_SHARED_CREDENTIALS_FILE AWS_WEB_IDENTITY_TOKEN_FILE AZURE_CONFIG_DIR CLOUDSDK_CONFIG
    GOOGLE_APPLICATION_CREDENTIALS GH_CONFIG_DIR GNUPGHOME KUBECONFIG NETRC PGPASSFILE
""".split()  # noqa: SIM905
STATE_FILES = """
    token dashboard-token owner.json journal.db journal.db-wal journal.db-shm output scratch
    conversations schedules/v1 tick.log
""".split()  # noqa: SIM905
_HOW_TO_LOG_IN = {
    "claude": "run `claude auth login`",
    "codex": "run `codex login`",
    "pi": "run `pi` and enter /login",
}
_OF_THE_HOST = ("/run/secrets", "/var/run/secrets", "/etc/shadow")

# What a program needs in order to work at all, even if a URL happens to hold it too.
_ORDINARY = re.compile(r"HOME|PATH|USER|LOGNAME|SHELL|LANG|TZ|TMPDIR|(?i:(HTTPS?|ALL|NO)_PROXY)")
_CLOUDS = (
    r"AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|BEARER_TOKEN_BEDROCK|PROFILE|\w*REGION)"
    r"|GOOGLE_APPLICATION_CREDENTIALS|GOOGLE_CLOUD_(PROJECT|LOCATION|API_KEY)|CLOUD_ML_REGION"
)
_ANTHROPIC = r"ANTHROPIC_\w*(KEY|TOKEN|BASE_URL|MODEL|HEADERS|_ID|RESOURCE)"
_OPENAI = r"(AZURE_)?OPENAI_(API_KEY|BASE_URL|ORGANIZATION|PROJECT)"
PROVIDER_VARIABLES = {
    "claude": re.compile(
        rf"{_CLOUDS}|{_ANTHROPIC}|CLAUDE_CODE_(OAUTH_TOKEN|USE_\w+|SKIP_\w+_AUTH)"
    ),
    "codex": re.compile(rf"{_CLOUDS}|{_OPENAI}|CODEX_(API_KEY|ACCESS_TOKEN)"),
    "pi": re.compile(
        rf"{_CLOUDS}|{_ANTHROPIC}|{_OPENAI}|HF_TOKEN|COPILOT_GITHUB_TOKEN"
        r"|(AI_GATEWAY|ANT_LING|BASETEN|CEREBRAS|CLOUDFLARE|DEEPSEEK|FIREWORKS|GEMINI|GROQ|KIMI"
        r"|META|MINIMAX|MISTRAL|MOONSHOT|NVIDIA|OPENCODE|OPENROUTER|QWEN|RADIUS|TOGETHER|TYPESAFE"
        r"|XAI|XIAOMI|ZAI)(_\w+)?_API_KEY"
    ),
}


def credential_stores(home: Path, environment: Mapping[str, str], cli: str) -> Iterator[Path]:
    """Where the usual programs keep keys, whether or not these are here."""
    yield from (home / name for name in _IN_HOME)
    for folder in {home / ".config", Path(environment.get("XDG_CONFIG_HOME") or home / ".config")}:
        yield from (folder / name for name in _IN_CONFIG_HOME)
    for variable, usual, names in _OF_THE_CLIS:
        for folder in {home / usual, Path(environment.get(variable) or home / usual)}:
            yield from (folder / name for name in names.split())
    if cli != "claude":  # which reads its own long tool results from there
        yield home / ".claude/projects"
    yield from (Path(environment[name]) for name in _NAMED_BY if environment.get(name))
    yield from map(Path, _OF_THE_HOST)
    with suppress(OSError):  # a dotfile manager links each key from elsewhere
        yield from (path for path in (home / ".ssh").iterdir() if path.is_symlink())


def login_advice(cli: str) -> str:
    return f"To log in, {_HOW_TO_LOG_IN[cli]} as the job's user, or renew its API key."


def is_needed(variable: str, cli: str) -> bool:
    """Whether the CLI may need it to start, or to reach its model."""
    return bool(_ORDINARY.fullmatch(variable) or PROVIDER_VARIABLES[cli].fullmatch(variable))


def all_but(paths: Iterable[Path], exceptions: list[Path]) -> Iterator[Path]:
    """The paths, with each folder that holds an exception replaced by the rest of its entries."""
    for path in paths:
        if any(path.is_relative_to(each) for each in exceptions):
            continue
        if any(each.is_relative_to(path) for each in exceptions):
            with suppress(OSError):
                yield from all_but(sorted(path.iterdir()), exceptions)
        else:
            yield path


def outermost(paths: Iterable[Path]) -> list[Path]:
    found = set(paths)
    return sorted(path for path in found if found.isdisjoint(path.parents))
