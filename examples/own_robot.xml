<!-- A cart that carries a hanging load along a rail. -->
<mujoco model="crane">
  <option timestep="0.025"/>
  <default>
    <geom contype="0" conaffinity="0"/>
  </default>
  <worldbody>
    <light pos="0 -3 3" dir="0 1 -1"/>
    <camera name="side" pos="1 -4 -0.3" xyaxes="1 0 0 0 0 1"/>
    <geom type="capsule" fromto="-1 0 0 3 0 0" size="0.02" rgba="0.6 0.6 0.6 1"/>
    <site name="target" pos="2 0 -1" size="0.12" rgba="0.2 0.8 0.3 0.5"/>
    <body name="cart">
      <joint name="rail" type="slide" axis="1 0 0" range="-1 3" damping="2"/>
      <geom type="box" size="0.15 0.08 0.06" mass="2" rgba="0.2 0.4 0.9 1"/>
      <body name="load">
        <joint name="swing" type="hinge" axis="0 1 0" damping="0.05"/>
        <geom type="capsule" fromto="0 0 0 0 0 -1" size="0.01" mass="0.01"/>
        <geom pos="0 0 -1" size="0.08" mass="0.5" rgba="0.9 0.5 0.1 1"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="rail" ctrlrange="-8 8"/>
  </actuator>
</mujoco>
