"""The recipes, installed as `sra_ffcv.pipelines`."""
