@echo off
rem Double-click to install or update qpcell, for this user alone. It needs the internet, but no Python and no admin rights.
setlocal
set "PLACE=%LOCALAPPDATA%\qpcell"
set "PYTHON=%PLACE%\environment\Scripts\python.exe"
if not exist "%~dp0..\pyproject.toml" goto packed

rem uv fetches a Python of its own and the libraries. The system's certificates get it through a hospital's proxy.
set "UV_PYTHON_INSTALL_DIR=%PLACE%\python"
set "UV_NO_CACHE=1"
set "UV_SYSTEM_CERTS=1"
if not defined UV_PYTHON_PREFERENCE set "UV_PYTHON_PREFERENCE=only-managed"
rem The x86-64 build also runs on Arm, for which some libraries have no wheels.
if not defined UV_PYTHON set "UV_PYTHON=cpython-3.12-windows-x86_64-none"
set "PATH=%PLACE%\uv;%SystemRoot%\System32;%PATH%"
if not exist "%PLACE%\uv" mkdir "%PLACE%\uv"
where uv >nul 2>nul && goto install
rem curl and tar get no paths, which they may misread if the user's name has accents.
pushd "%PLACE%\uv" || goto failed
curl -fsSL -o uv.zip https://github.com/astral-sh/uv/releases/download/0.14.0/uv-x86_64-pc-windows-msvc.zip || goto failed
tar -xf uv.zip || goto failed
del uv.zip

:install
echo Installing qpcell. This takes a few minutes.
pushd "%~dp0.." || goto failed
if not exist "%PYTHON%" uv venv --clear --no-project "%PLACE%\environment" || goto failed
uv pip install --python "%PYTHON%" --only-binary :all: --no-binary qpcell --reinstall-package qpcell ".[czi,dicom,openslide]" || goto failed

echo Trying it out.
if not exist "%PLACE%\demo" mkdir "%PLACE%\demo"
pushd "%PLACE%\demo" || goto failed
"%PYTHON%" -m qpcell demo || goto failed
"%PYTHON%" -m qpcell groovy || goto failed
echo.
echo qpcell is ready. You can close this window.
pause
exit /b 0

:packed
echo Unpack the whole download first: right-click it and choose Extract All. Then double-click this file in its install folder.
pause
exit /b 1

:failed
echo.
echo The set-up failed: see the lines above. Check the internet connection, and try again.
pause
exit /b 1
