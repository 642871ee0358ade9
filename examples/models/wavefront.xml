<?xml version="1.0" encoding="UTF-8"?>
<!-- wavefront.c: as in NAS LU, two sweeps cross a cube plane by plane, from opposite corners of a
     grid of processes. -->
<metapl version="1" name="wavefront">
  <parameter name="n" value="102"/>
  <parameter name="steps" value="250"/>
  <cost name="cell" value="4e-8"/>
  <require test="size / rows(size) le n"/>

  <let name="height" value="rows(size)"/>
  <let name="width" value="size / height"/>
  <let name="row" value="rank // width"/>
  <let name="column" value="rank % width"/>
  <let name="ny" value="share(n, height, row)"/>
  <let name="nx" value="share(n, width, column)"/>

  <!-- A cell has five values. -->
  <procedure name="sweep" arguments="way">
    <loop count="n">
      <if test="row - way ge 0 and row - way lt height">
        <recv from="rank - way * width"/>
      </if>
      <if test="column - way ge 0 and column - way lt width">
        <recv from="rank - way"/>
      </if>
      <compute name="plane" seconds="cell * nx * ny"/>
      <if test="row + way ge 0 and row + way lt height">
        <send to="rank + way * width" bytes="40 * nx"/>
      </if>
      <if test="column + way ge 0 and column + way lt width">
        <send to="rank + way" bytes="40 * ny"/>
      </if>
    </loop>
  </procedure>

  <loop count="steps">
    <call procedure="sweep" way="1"/>
    <call procedure="sweep" way="-1"/>
    <allreduce bytes="8"/>
  </loop>
</metapl>
