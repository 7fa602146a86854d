package local

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"runtime"
)

const (
	// postgresMajor is the version fetched for new data.
	postgresMajor = "17"
	// temporalVersion is the version of the server that is built from source.
	temporalVersion = "v1.32.1"
)

func postgresSources(major string) []source {
	major = cmp.Or(major, postgresMajor)
	return []source{condaPackage("postgresql-"+major, "postgresql="+major, "postgres")}
}

func temporalSources() []source {
	return []source{condaPackage("temporal-cli", "temporalio-cli", "temporal")}
}

func onPath(name string) func() bool {
	return func() bool {
		_, err := exec.LookPath(name)
		return err == nil
	}
}

func condaPackage(dir, spec, program string) source {
	bin := "bin"
	if runtime.GOOS == "windows" {
		bin = `Library\bin`
	}
	return source{
		dir: "conda-" + dir, program: executable(bin, program),
		doing:     "Fetching " + spec + " with micromamba",
		available: onPath("micromamba"),
		install: func(ctx context.Context, dir string) error {
			return run(exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--prefix", dir,
				"--override-channels", "--channel", "conda-forge", spec), nil)
		},
	}
}

// builtTemporal is the last resort, which needs nothing but Go.
func builtTemporal() source {
	return source{
		dir: "temporal-server-" + temporalVersion, program: executable("", "server"),
		doing:     "Building the Temporal server from its Go module, which takes several minutes",
		available: onPath("go"),
		install: func(ctx context.Context, dir string) error {
			cmd := exec.CommandContext(ctx, "go", "install", "-ldflags=-s -w", "go.temporal.io/server/cmd/server@"+temporalVersion)
			// The user's flags, such as -race, are meant for the user's code.
			cmd.Env = append(os.Environ(), "GOBIN="+dir, "GOFLAGS=-buildvcs=false", "CGO_ENABLED=0", "GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH)
			return run(cmd, nil)
		},
	}
}
