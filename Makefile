# The targets that people run are build, install, deb, demo, check, test, bench, fuzz, soak and clean.

PREFIX ?= /usr/local
DESTDIR ?=
CARGO ?= cargo
CARGO_TARGET_DIR ?= target

# The cargo packages whose programs are installed.
PRODUCTS = rtrace pmdartrace install-stap

BUILT = $(addprefix -p ,$(PRODUCTS))

RELEASE = $(CARGO_TARGET_DIR)/release
STAGE = $(CARGO_TARGET_DIR)/stage
ROOT = $(DESTDIR)$(PREFIX)
# PCP and SystemTap look in fixed places. An install under a private PREFIX stays inside it.
SYSTEM = $(if $(filter /usr /usr/local,$(PREFIX)),,$(PREFIX))
PMDA_DIR ?= $(SYSTEM)/var/lib/pcp/pmdas/rtrace
CONFIG_DIR ?= $(SYSTEM)/var/lib/pcp/config
SYSCONF_DIR ?= $(SYSTEM)/etc/pcp
TAPSET_DIR ?= $(or $(SYSTEM),/usr)/share/systemtap/tapset
# Set it to DESTDIR for a tree whose probes are traced where it lies.
PROBED_ROOT ?=
DEB_DIR ?= $(CARGO_TARGET_DIR)/deb
HAVE_CARGO := $(shell command -v $(CARGO))
install-tree = find $(1) -type f -printf '%P\n' | xargs -I {} install -D -m 644 $(1)/{} "$(2)/{}"

.PHONY: build install deb stage demo check test nextest browser bench fuzz soak clean
.NOTPARALLEL:

build:
ifeq ($(HAVE_CARGO),)
	$(error $(CARGO) is not on PATH: install Rust from https://rustup.rs)
endif
	$(CARGO) build --release --locked $(BUILT)

# Under sudo cargo is often not on PATH; what `make` has built is then installed as it is.
install: $(if $(and $(wildcard $(RELEASE)/rtrace),$(if $(HAVE_CARGO),,yes)),,build)
	install -D -m 755 "$(RELEASE)/rtrace" "$(ROOT)/bin/rtrace"
	install -D -m 644 src/agent/modules/rtrace.h "$(ROOT)/include/rtrace.h"
	install -d "$(ROOT)/lib/rtrace"
	"$(RELEASE)/rtrace" libraries "$(ROOT)/lib/rtrace"
	"$(RELEASE)/rtrace" links "$(ROOT)/bin"
	install -m 644 src/compat/context/sp_rtrace_context.h "$(ROOT)/include"
	mv "$(ROOT)/lib/rtrace/libsp-rtrace1.so.1" "$(ROOT)/lib"
	ln -sf libsp-rtrace1.so.1 "$(ROOT)/lib/libsp-rtrace1.so"
	install -D -m 755 "$(RELEASE)/pmdartrace" "$(DESTDIR)$(PMDA_DIR)/pmdartrace"
	install -m 755 pmda/Install pmda/Remove "$(DESTDIR)$(PMDA_DIR)"
	umask 022 && "$(RELEASE)/pmdartrace" --write-files "$(DESTDIR)$(PMDA_DIR)"
	umask 022 && "$(RELEASE)/rtrace" manual "$(ROOT)/share"
	umask 022 && "$(RELEASE)/pmdartrace" --print man > "$(ROOT)/share/man/man1/pmdartrace.1"
	install -D -m 644 -t "$(ROOT)/share/doc/rtrace" LICENSE-MIT LICENSE-APACHE LICENSE-DEJAVU
	install -d "$(ROOT)/share/rtrace/systemd"
	umask 022 && for file in service.conf container.conf rtrace-serve.service; do \
		sed 's|@PREFIX@|$(PREFIX)|' src/dist/systemd/$$file > "$(ROOT)/share/rtrace/systemd/$$file" || exit; \
	done
	"$(RELEASE)/install-stap" --agent "$(PROBED_ROOT)$(PREFIX)/lib/rtrace/librtrace.so" \
		--pmda "$(PROBED_ROOT)$(PMDA_DIR)/pmdartrace" \
		--tapset "$(DESTDIR)$(TAPSET_DIR)" --scripts "$(ROOT)/share/rtrace/stap"
	install -m 755 stap/mend-runtime "$(ROOT)/share/rtrace/stap"
	$(call install-tree,pmda/config,$(DESTDIR)$(CONFIG_DIR))
	umask 022 && "$(RELEASE)/pmdartrace" --write-rules "$(DESTDIR)$(CONFIG_DIR)"
	$(call install-tree,pmda/etc,$(DESTDIR)$(SYSCONF_DIR))
	$(call install-tree,pmda/grafana,$(ROOT)/share/rtrace/grafana)
	$(call install-tree,pmda/prometheus,$(ROOT)/share/rtrace/prometheus)

deb: packages-deb
	rm -rf "$(DEB_DIR)/tree"
	$(MAKE) --no-print-directory install DESTDIR="$(DEB_DIR)/tree" PREFIX=/usr
	src/dist/deb/build "$(DEB_DIR)/tree" "$(DEB_DIR)"

# The tree that the demo, the tests and the benchmark run.
stage:
	rm -rf "$(STAGE)"
	$(MAKE) --no-print-directory install DESTDIR="$(STAGE)" PREFIX=/usr \
		PROBED_ROOT="$$(realpath -m "$(STAGE)")"

demo: packages-demo stage
	qa/demo "$(STAGE)"

# `check` leaves out the tests that are marked `#[ignore]`: those that need more than a compiler
# and PCP, or are slow. `make test ONLY=heap::` runs the tests whose names hold that text.
# Everything is built in one go, because another selection would have other features.
check: packages-check
test: packages-check packages-test nextest browser
test: TIER = --include-ignored
check test:
	$(MAKE) --no-print-directory stage BUILT="--workspace --all-targets"
	$(CARGO) test --release --locked --workspace --no-fail-fast -- $(TIER) $(ONLY)

# Debian has no package of it.
nextest:
	$(CARGO) nextest --version >/dev/null 2>&1 || $(CARGO) install --locked cargo-nextest

# The linter, the type checker and the browser's driver for the HTML pages. A build needs none of them.
browser: qa/browser/node_modules/.package-lock.json
qa/browser/node_modules/.package-lock.json: qa/browser/package-lock.json
	command -v npm >/dev/null || qa/install-packages npm
	cd qa/browser && npm ci --ignore-scripts --no-audit --no-fund

# `make bench ONLY="levels start"` runs those sections.
bench: packages-bench browser stage
	$(CARGO) run --release --locked -p qa --bin bench -- $(ONLY)

# `make fuzz FUZZ_SECONDS=600 ONLY="trace pdu"` runs those targets for that long each.
FUZZ_SECONDS ?= 60
fuzz: packages-fuzz
	qa/fuzz/run $(FUZZ_SECONDS) $(ONLY)

# `make soak ONLY="cpython threads"` runs those sections.
soak: packages-soak stage
	$(CARGO) run --release --locked -p qa --bin soak -- $(ONLY)

packages-%:
	@qa/install-packages build $*

clean:
	$(CARGO) clean
