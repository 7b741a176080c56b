import subprocess

from setuptools import setup

subprocess.check_call(["cmake", "--build", "build", "--target", "install"])
setup(name="torch", version="2.10.0", packages=["torch"], package_data={"torch": ["lib/*.so"]})
