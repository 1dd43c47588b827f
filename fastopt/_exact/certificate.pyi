from enum import IntFlag

class Doubt(IntFlag):
    SINGULAR = 1
    BENT = 2
    MISMATCH = 4
    ROUGH = 8
    LONG = 16
    STALL = 32
    KINK = 64
    INVERSE = 128
