"""Made-up messages in the shapes that Cursor stores."""

from datetime import UTC, datetime

from cursorkit.paths.location import Location
from cursorkit.paths.platform import Platform
from cursorkit.text.jsontext import Json, dumps

START_MS = 1_790_000_000_000


def iso_time(milliseconds: int) -> str:
    time = datetime.fromtimestamp(milliseconds / 1000, UTC)
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def user(text: str, **members: Json) -> dict[str, Json]:
    return {"type": 1, "text": text, **members}


def assistant(text: str, **members: Json) -> dict[str, Json]:
    return {"type": 2, "text": text, **members}


def tool(name: str, params: Json, result: Json = None, **members: Json) -> dict[str, Json]:
    call = {"name": name, "status": "completed", "params": dumps(params), "rawArgs": dumps(params)}
    return assistant("", toolFormerData={**call, "result": dumps(result), **members})


def about_file(file: Location, platform: Platform, title: str) -> list[dict[str, Json]]:
    """A short exchange that has both live links to a file and history that mentions it."""
    path = file.path if file.is_remote else file.fs_path(platform)
    return [
        user(
            f"{title}, in {path}", context={"fileSelections": [{"uri": file.uri_object(platform)}]}
        ),
        tool("read_file_v2", {"targetFile": path}, {"path": path, "contents": "print('hello')\n"}),
        assistant(
            "Done. The change is small and the tests pass.", modelInfo={"modelName": "default"}
        ),
    ]
