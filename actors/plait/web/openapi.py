"""Prints the API's description, which is kept as schemas/openapi.json."""

import json

from plait.client import Client
from plait.web.app import create_app

if __name__ == "__main__":
    print(json.dumps(create_app(Client()).openapi(), indent=2))
