import os

import httpx

headers = {"Authorization": "token " + os.environ["GH_TOKEN"]}
for http2 in (False, True):
    with httpx.Client(base_url="https://api.github.com", headers=headers, http2=http2) as client:
        response = client.get("/user")
        print(response.http_version, response.json()["login"])
        print(client.post("/size", content=(b"x" * 65536 for _ in range(512))).text)
        with client.stream("GET", "/events") as events:
            print(next(events.iter_lines()))
