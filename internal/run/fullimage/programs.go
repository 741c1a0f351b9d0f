package fullimage

import (
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/skill"
)

// Programs returns those that skills call and only the full image has. A test
// holds the list to both images.
func Programs() []string { return slices.Concat(programs, lesserPrograms) }

// SystemLibraries is [Programs] for shared libraries.
func SystemLibraries() []string { return slices.Clone(systemLibraries) }

var (
	programs = strings.Fields(`
		soffice libreoffice localc loimpress lowriter
		chromium chromium-browser chromedriver google-chrome google-chrome-stable
		pdfdetach pdffonts pdfimages pdfinfo pdfseparate pdftocairo pdftohtml pdftoppm pdftotext pdfunite
		pdfattach pdfsig pdftops gs ghostscript pdf2ps ps2pdf qpdf pandoc tesseract
		ffmpeg ffprobe magick convert compare composite identify mogrify montage rsvg-convert dot circo fdp neato sfdp twopi
		gh cc c++ gcc g++`)

	// lesserPrograms are mostly tried where they are present, with another way to
	// fall back on. Such a call is not worth the image.
	lesserPrograms = strings.Fields(`
		php pwsh ruby zsh
		dig host ip nc nslookup psql scp sftp ss ssh ssh-keygen whois
		cloc exiftool fuser gpg inotifywait killall lsof qrencode shellcheck tmux uuidgen yq
		age age-keygen helm kubectl sops
		ssh-add ssh-agent ssh-keyscan pg_dump pg_isready pg_restore createdb dropdb gem rake
		ar nm objdump readelf strings pkg-config getcap pstree pg_dumpall ssh-copy-id
		jar java javac keytool lua docker docker-compose
		espeak espeak-ng heif-convert mediainfo sox soxi Xvfb xvfb-run
		git-lfs gitleaks ifconfig just netstat redis-cli restic socat
		7z 7za bats dos2unix fzf parallel unzstd xmlstarlet zstd`)

	// systemLibraries are those that wheels and npm's binaries load and do not bring.
	systemLibraries = strings.Fields(`
		libEGL.so.1 libGL.so.1 libGLU.so.1 libOpenGL.so.0 libOpenCL.so.1 libgbm.so.1 libdrm.so.2 libvulkan.so.1
		libX11-xcb.so.1 libXcomposite.so.1 libXcursor.so.1 libXdamage.so.1 libXfixes.so.3 libXi.so.6 libXinerama.so.1
		libXrandr.so.2 libXt.so.6 libXtst.so.6 libxkbcommon.so.0 libxkbcommon-x11.so.0 libdbus-1.so.3
		libcairo.so.2 libpango-1.0.so.0 libpangocairo-1.0.so.0 libgdk_pixbuf-2.0.so.0 libgtk-3.so.0 libatk-1.0.so.0
		libnss3.so libnspr4.so libcups.so.2 libusb-1.0.so.0 libtk8.6.so
		libasound.so.2 libportaudio.so.2 libpulse.so.0 libsndfile.so.1 libespeak-ng.so.1
		libmediainfo.so.0 libodbc.so.2 libpq.so.5 libzbar.so.0`)

	// libraries are the Python modules and npm packages that start one of those
	// programs, or load a shared library that comes with them.
	libraries = strings.Fields(`
		uno libreoffice-convert tkinter turtle
		playwright playwright-core @playwright/test @playwright/cli puppeteer puppeteer-core patchright
		selenium selenium-webdriver chrome-launcher lighthouse html2image kaleido @mermaid-js/mermaid-cli
		pdf2image pypandoc pytesseract ocrmypdf
		ffmpeg fluent-ffmpeg pydub wand graphviz pydot diagrams cairosvg cairocffi weasyprint
		pyzbar sounddevice pyttsx3 pyodbc pyvirtualdisplay tabula pyspark jpype
		cadquery build123d gmsh pyvista vtk mediapipe rapidocr rapidocr_onnxruntime`)

	// browserPrograms come from packages, and start Chromium.
	browserPrograms = strings.Fields(`agent-browser lighthouse marp mmdc playwright-cli`)
)

// Provides reports whether something works in the full image and not in the runtime image.
func Provides(need needs.Need) bool {
	switch need.Kind {
	case needs.Program, needs.Interpreter:
		return slices.Contains(programs, path.Base(need.Name)) || isLesser(need) ||
			slices.Contains(systemLibraries, need.Name)
	case needs.PythonModule, needs.NodeModule:
		return slices.Contains(libraries, need.Name)
	default:
		return false
	}
}

// Contains reports whether the full image has the thing itself, and not only what a package for it would start.
func Contains(need needs.Need) bool {
	if need.Kind == needs.PythonModule {
		return slices.Contains([]string{"tkinter", "turtle", "uno"}, need.Name)
	}
	return need.Kind != needs.NodeModule && Provides(need)
}

// startsBrowser reports whether a need is a program that a package provides, and that starts Chromium.
func startsBrowser(need needs.Need) bool {
	return need.Kind == needs.Program && slices.Contains(browserPrograms, need.Name)
}

func isLesser(need needs.Need) bool { return slices.Contains(lesserPrograms, path.Base(need.Name)) }

// NeededFor returns the name of what makes some code need the full image, or
// nothing. Script is the one that will run, if the run is of one script.
//
// A call under a condition counts, since the script would otherwise report the
// program as missing. A program that only a document shows does not: it counts
// once the model's own code calls it.
func NeededFor(list *needs.List, script string) string {
	if list == nil {
		return ""
	}
	for _, need := range list.Needs {
		onlyShown := need.InReference() || need.Kind == needs.Program && need.Optional && skill.IsFile(need.Path)
		switch {
		case !Provides(need) && !startsBrowser(need) || onlyShown:
		case need.Optional && need.Kind == needs.Program && isLesser(need):
		// Many skills have each script twice, for bash and for PowerShell.
		case need.Kind == needs.Interpreter && script != "" && !list.Interprets(need.Name, script):
		default:
			return need.Name
		}
	}
	for _, word := range list.Candidates {
		if slices.Contains(programs, word) {
			return word
		}
	}
	return ""
}
