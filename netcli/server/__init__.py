"""The HTTP server of `netcli serve`.

`app` is the transport: routes, the request queue and its limits. `handler` knows no sockets: it
turns one request's body into predictions.
"""
