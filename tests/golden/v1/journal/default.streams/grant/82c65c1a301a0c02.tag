
0 183 2965664931 grant/live/a82aaece1c2441da;+