<?xml version="1.0" encoding="UTF-8"?>
<!-- master-worker.c: rank 0 hands a task of n samples to whichever worker reports next. Alone, it
     does the tasks itself. -->
<metapl version="1" name="master-worker">
  <parameter name="n" value="1000000"/>
  <parameter name="tasks" value="10000"/>
  <cost name="sample" value="4e-9"/>

  <let name="work" value="1"/>
  <let name="stop" value="2"/>
  <broadcast bytes="8"/>

  <if test="size == 1">
    <compute seconds="tasks * n * sample"/>
  </if>
  <else>
    <if test="rank == 0">
      <loop count="tasks">
        <recv from="any" source-into="worker"/>
        <send to="worker" tag="work" bytes="16384"/>
      </loop>
      <loop count="size - 1">
        <recv from="any" source-into="worker"/>
        <send to="worker" tag="stop" bytes="0"/>
      </loop>
    </if>
    <else>
      <let name="order" value="work"/>
      <while test="order == work">
        <send to="0" bytes="8"/>
        <recv from="0" tag="any" tag-into="order"/>
        <compute name="task" seconds="if(order == work, n * sample, 0)"/>
      </while>
    </else>
  </else>
</metapl>
