
0 183 2591518096 grant/live/a82aaece1c2441da;+