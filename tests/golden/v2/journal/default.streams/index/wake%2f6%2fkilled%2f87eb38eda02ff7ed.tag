
0 1 852952723 watch/87eb38eda02ff7ed;+