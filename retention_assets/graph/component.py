"""The definitions as a Dagster component, which `dg` lists, scaffolds and checks."""

from datetime import date, timedelta
from typing import Annotated, Self

from dagster import (
    Component,
    ComponentLoadContext,
    Definitions,
    Scaffolder,
    ScaffoldRequest,
    scaffold_component,
    scaffold_with,
)
from dagster.components.scaffold.scaffold import NoParams
from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, model_validator

from retention_assets.config import Config
from retention_assets.config.file import anchored, load_config
from retention_assets.graph.build import build_definitions
from retention_assets.graph.s3 import ArchiveS3Resource

_STARTER = """\
# Check this file with `retention doctor`. To have it written from your tables instead,
# delete it and run `retention init TABLE...` in this folder.
timezone: {timezone}  # where each day starts and ends
start_date: {start_date}  # the first day to archive: set it to that of your oldest row
database:
  url: {{env: DATABASE_URL}}
store:
  url: archive  # a directory beside this file, or s3://bucket/prefix
purge:
  enabled: false
  keep_days: 30
sources:
  audit:
    table: tb_audit_event
    time_column: created_at
"""


class Attributes(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    config_file: str = Field(default="retention.yaml", description="Relative to defs.yaml.")
    # Config's own schema would make `dg check yaml` reject short forms, such as `timeout: 30s`.
    config: Annotated[Config, WithJsonSchema({"type": "object"})] | None = Field(
        default=None, description="That file's content, in place."
    )
    key_prefix: str | list[str] = Field(default="", description="Before every key and name.")
    aws_profile: str | None = Field(default=None, description="Default: boto3's usual chain.")

    @model_validator(mode="after")
    def _one_configuration(self) -> Self:
        if self.config and "config_file" in self.model_fields_set:
            raise ValueError("give config or config_file, not both")
        return self


class _StarterScaffolder(Scaffolder[NoParams]):
    """Writes defs.yaml, and a retention.yaml beside it unless there is one."""

    def scaffold(self, request: ScaffoldRequest[NoParams]) -> None:
        scaffold_component(request, {"config_file": "retention.yaml"})
        folder = request.target_path.parent if request.append else request.target_path
        if not (file := folder / "retention.yaml").exists():
            zone, yesterday = Config.model_fields["timezone"].default, date.today() - timedelta(1)
            file.write_text(_STARTER.format(timezone=zone, start_date=yesterday))


@scaffold_with(_StarterScaffolder)
class RetentionComponent(Component):
    """Archives PostgreSQL tables day by day, proves each copy, and then purges the rows."""

    def __init__(self, attributes: Attributes) -> None:
        self.attributes = attributes

    @classmethod
    def get_model_cls(cls) -> type[Attributes]:
        return Attributes

    @classmethod
    def load(cls, attributes: BaseModel | None, context: ComponentLoadContext) -> Self:
        return cls(Attributes.model_validate(attributes or {}))

    def build_defs(self, context: ComponentLoadContext) -> Definitions:
        given, folder = self.attributes, context.path.absolute()
        config = (
            anchored(given.config, folder)
            if given.config
            else load_config(folder / given.config_file)
        )
        s3 = ArchiveS3Resource(profile_name=given.aws_profile)
        return build_definitions(config, given.key_prefix, s3=s3)
