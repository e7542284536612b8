
0 1 852952723 watch/ed54bc9bbde51aed;+