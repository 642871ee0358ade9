<?xml version="1.0" encoding="UTF-8"?>
<!-- all-to-all.c: as in a parallel FFT, the rows of an n by n matrix are transformed, and then the
     matrix is transposed. -->
<metapl version="1" name="all-to-all">
  <parameter name="n" value="2048"/>
  <parameter name="steps" value="200"/>
  <cost name="element" value="2e-8"/>
  <require test="size le n"/>

  <let name="band" value="ceil(n / size)"/>
  <loop count="steps">
    <compute name="transform" seconds="element * band * band * size"/>
    <alltoall bytes="8 * band * band"/>
  </loop>
  <reduce bytes="8"/>
</metapl>
