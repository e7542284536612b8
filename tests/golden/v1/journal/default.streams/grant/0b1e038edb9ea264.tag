
0 168 4241736028 grant/live/a82aaece1c2441da;+