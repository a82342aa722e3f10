from megarray.cpu.dct.inverse import prepare as prepare
