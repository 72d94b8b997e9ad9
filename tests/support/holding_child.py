"""A real hub or site, except that a test can hold one of the site's replies back after it is computed."""

import json
import math
import runpy
import sys
import time

if sys.argv[1] == "site":
    from esnfed_client.site import Site
    from esnfed_deploy import node
    from esnfed_protocols.messages import unpack_request

    # Tests with short timeouts need a site that stays warm between runs.
    node.REST_SECONDS = math.inf
    handle = Site.handle

    def handle_and_hold(site, request, **options):
        reply = handle(site, request, **options)
        order = site.folder / "hold"
        if order.exists():
            kind, skip = json.loads(order.read_text())
            if kind == unpack_request(request).kind:
                order.write_text(json.dumps([kind, skip - 1]))
                if skip == 0:
                    order.rename(held := site.folder / "held")
                    while held.exists():
                        time.sleep(0.05)
        return reply

    Site.handle = handle_and_hold

runpy.run_module("esnfed_deploy.child", run_name="__main__")
