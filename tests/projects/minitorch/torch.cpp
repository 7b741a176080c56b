extern "C" int threaded() { return THREADED; }
