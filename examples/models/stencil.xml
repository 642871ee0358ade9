<?xml version="1.0" encoding="UTF-8"?>
<!-- stencil.c: Jacobi sweeps over an n by n grid that is cut into bands of rows. -->
<metapl version="1" name="stencil">
  <parameter name="n" value="2048"/>
  <parameter name="steps" value="1000"/>
  <cost name="cell" value="2e-9"/>
  <require test="size le n"/>

  <procedure name="swap" arguments="neighbour">
    <if test="neighbour ge 0 and neighbour lt size">
      <irecv from="neighbour"/>
      <isend to="neighbour" bytes="8 * n"/>
    </if>
  </procedure>

  <loop count="steps" index="step">
    <call procedure="swap" neighbour="rank - 1"/>
    <call procedure="swap" neighbour="rank + 1"/>
    <wait/>
    <compute name="sweep" seconds="cell * n * share(n, size, rank)"/>
    <if test="step % 10 == 9">
      <allreduce bytes="8"/>
    </if>
  </loop>
</metapl>
