"""Prints the config's JSON Schema, with which editors complete and check keys."""

import json

from tracefold.config.model import Config


def schema_text() -> str:
    return json.dumps(Config.model_json_schema(), indent=1, ensure_ascii=False)


if __name__ == "__main__":
    print(schema_text())
