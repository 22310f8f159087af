"""Every private name of a dependency that awkzarr uses, in one file for each dependency.

A private name may change in any release of its owner. Each one here says why no public call
does the job, is tested, and is listed in docs/contributing.md.
"""
