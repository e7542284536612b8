
0 1 852952723 watch/4ace3c0ee5d8bfa6;+