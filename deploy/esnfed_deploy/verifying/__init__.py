"""`esnfed verify`: did the hub run the approved job, and nothing else?"""
