"""One commit through huggingface_hub, with the time limits and retries that its client leaves out."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import httpx2
import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils import _http

from whisperq.checkpoint import RECORD
from whisperq.errors import InputError, WhisperqError, first_line
from whisperq.options import PublishOptions
from whisperq.reporting.privacy import Files
from whisperq.runtimes import EXPORTERS
from whisperq.system.progress import log
from whisperq.system.retries import is_transient, request_timeout, retrying

T = TypeVar("T")

_DEFAULT_TIMEOUT_S = 60
# Left beside ours, these would be loaded in their place, or describe other weights.
_CHECKPOINTS = r"(model[^/]*\.safetensors|pytorch_model[^/]*\.bin)(\.index[^/]*\.json)?|recipe\.yaml|head\.npz"
_OTHER_WEIGHTS = re.compile("|".join([_CHECKPOINTS, *(runtime.weight_pattern for runtime in EXPORTERS.values())]))
_RETRIED_BY_THE_CLIENT = re.compile("/preupload/|/info/lfs/")
_AGAIN = "Running the same command again is safe."


class _Busy(ConnectionError):
    """The Hub is in the middle of another operation on the repository."""


def upload(files: Files, title: str, repo_id: str, to: PublishOptions) -> str:
    """Returns the address of the commit or the pull request."""
    token = hub.get_token()
    if not token:
        raise InputError("Publishing needs a Hub token with write access. Run `hf auth login`, or set HF_TOKEN.")
    api = hub.HfApi(token=token)

    def warn(state: Any) -> None:
        log.warning("The Hub failed (%s). Trying again.", _cause(state.outcome.exception(), token))

    with _bounded_client(request_timeout(_DEFAULT_TIMEOUT_S)):
        try:
            # Each attempt starts by looking, since the last may have succeeded and lost only its reply.
            return retrying(_worth_retrying).copy(before_sleep=warn)(_commit, api, files, title, repo_id, to)
        except WhisperqError:
            raise
        except Exception as error:  # the client, its HTTP library and Xet share no base class
            raise _explained(error, repo_id, token) from error


def _commit(api: hub.HfApi, files: Files, title: str, repo_id: str, to: PublishOptions) -> str:
    revision, create_pr = to.revision, to.create_pr
    present = _prepare_branch(api, repo_id, to)
    if create_pr:
        title += f" to {revision}" if revision else ""
        if earlier := _open_pull_request(api, repo_id, title):
            revision, create_pr = earlier.git_reference, False
            present = _names(api.model_info(repo_id, revision=revision))
    stale = sorted(name for name in present - set(files) if _OTHER_WEIGHTS.fullmatch(name))
    if stale:
        log.info("This commit removes %s. The repository's history keeps them.", ", ".join(stale))
    operations: list[Any] = [hub.CommitOperationAdd(name, content) for name, content in files.items()]
    operations += map(hub.CommitOperationDelete, stale)
    done = api.create_commit(repo_id, operations, commit_message=title, revision=revision, create_pr=create_pr)
    return str(earlier.url if to.create_pr and earlier else done.pr_url or done.commit_url)


def _prepare_branch(api: hub.HfApi, repo_id: str, to: PublishOptions) -> set[str]:
    """Makes the repository and the branch where they are missing. Returns the files that the branch holds."""
    repository = _unless_missing(lambda: api.model_info(repo_id))
    if repository is None:
        api.create_repo(repo_id, private=to.private or None, exist_ok=True)
    elif to.private and repository.private is False:
        raise InputError(f"{repo_id} exists and is public. Make it private on the Hub first, or choose another name.")
    present = _names(repository)
    if to.revision in (None, "main"):
        if RECORD not in present and any(map(_OTHER_WEIGHTS.fullmatch, present)) and not (to.overwrite or to.create_pr):
            raise InputError(
                f"{repo_id} holds a model that whisperq did not publish. Choose another name, or pass --revision "
                "or --create-pr to leave it as it is, or --overwrite to replace it."
            )
        return present
    branch = repository and _unless_missing(lambda: api.model_info(repo_id, revision=to.revision))
    if not branch and not str(to.revision).startswith("refs/"):
        api.create_branch(repo_id, branch=str(to.revision), exist_ok=True)
    return _names(branch) if branch else present


def _unless_missing(ask: Callable[[], T]) -> T | None:
    try:
        return ask()
    except errors.HfHubHTTPError as error:
        if error.response.status_code != 404:
            raise
        return None


def _names(info: hub.ModelInfo | None) -> set[str]:
    return {file.rfilename for file in (info.siblings if info else None) or ()}


def _open_pull_request(api: hub.HfApi, repo_id: str, title: str) -> hub.Discussion | None:
    found = api.get_repo_discussions(repo_id, discussion_type="pull_request", discussion_status="open")
    return _unless_missing(lambda: next((request for request in found if request.title == title), None))


@contextmanager
def _bounded_client(timeout: float) -> Iterator[None]:
    """The client waits for ever on a stall, and asks again without limit when the Hub is busy."""
    usual = _http._GLOBAL_CLIENT_FACTORY  # it has a setter and no getter, and may be the user's own

    def limit(request: httpx2.Request) -> None:
        request.extensions["timeout"] = httpx2.Timeout(timeout).as_dict()

    def inspect(response: httpx2.Response) -> None:
        if response.status_code == 409 and b"conflicting operation" in response.read():
            raise _Busy("it is busy with another operation on this repository")
        if response.url.path.endswith("/validate-yaml") and response.status_code not in (200, 400):
            response.read()
            hub.utils.hf_raise_for_status(response)  # the client would first try to read an error page as JSON

    def factory() -> httpx2.Client:
        client = usual()
        client.event_hooks["request"].append(limit)
        client.event_hooks["response"].append(inspect)
        return client

    # Its own warnings about retries print signed upload addresses.
    logger = logging.getLogger(_http.__name__)
    level = logger.level
    logger.setLevel(logging.ERROR)
    hub.set_client_factory(factory)
    try:
        yield
    finally:
        hub.set_client_factory(usual)
        logger.setLevel(level)


def _root(error: BaseException) -> BaseException:
    """A failed upload of a large file arrives wrapped in a RuntimeError."""
    return error.__cause__ if type(error) is RuntimeError and error.__cause__ else error


def _status(error: BaseException) -> int | None:
    return getattr(getattr(_root(error), "response", None), "status_code", None)


def _worth_retrying(error: BaseException) -> bool:
    failed: Any = getattr(error, "response", error)
    with suppress(AttributeError, RuntimeError):  # not every error has a request
        if _RETRIED_BY_THE_CLIENT.search(failed.request.url.path):
            return False
    if isinstance(error, errors.HfHubHTTPError):
        return is_transient(error.response.status_code)
    return isinstance(error, httpx2.TransportError | _Busy | json.JSONDecodeError)


def _cause(error: BaseException, token: str) -> str:
    root = _root(error)
    if status := _status(error):
        said = " ".join(str(getattr(root, "server_message", None) or "").split())[:200]
        text = f"HTTP {status}: {said}" if said else f"HTTP {status}"
    elif isinstance(root, httpx2.TimeoutException):
        text = "it stalled, and the request timed out"
    else:
        text = first_line(root)
    return text.replace(token, "***")


def _explained(error: Exception, repo_id: str, token: str) -> WhisperqError:
    status, cause = _status(error), _cause(error, token)
    if isinstance(error, errors.OfflineModeIsEnabled):
        return InputError("HF_HUB_OFFLINE is set, so nothing can be published. Unset it, or pass --dry-run.")
    if status == 401:
        return InputError(f"The Hub did not accept the token ({cause}). Run `hf auth login`, or set a valid HF_TOKEN.")
    if status == 403:
        return InputError(
            f"This token may not write to {repo_id} ({cause}). Use a token with write access to it, "
            "or pass --create-pr to propose the change."
        )
    if status == 429:
        return WhisperqError(f"The Hub is limiting your requests ({cause}). Wait a few minutes. {_AGAIN}")
    if isinstance(error, ValueError) and "Invalid metadata" in str(error):
        return InputError(
            f"The Hub refused the card. {' '.join(str(error).split())[:300]} Check --license and --base-model."
        )
    return WhisperqError(f"Publishing to {repo_id} failed ({cause}). Check the connection. {_AGAIN}")
