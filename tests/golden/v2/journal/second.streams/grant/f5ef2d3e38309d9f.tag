
0 185 2902564943 grant/live/a82aaece1c2441da;+